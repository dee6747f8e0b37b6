# /// script
# dependencies = ["py-rattler==0.30.2"]
# ///
"""Install QGIS's long-term release from conda-forge into the folder given. Run it with `scripts/uv run --script`."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def fetch_qgis(prefix: str) -> None:
    wanted = ["qgis 3.44.*", "python 3.12.*", "pip"]  # the plugin's set-up starts from QGIS's pip
    packages = await solve(["conda-forge"], wanted, virtual_packages=VirtualPackage.detect())
    await install(packages, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch_qgis(sys.argv[1]))
