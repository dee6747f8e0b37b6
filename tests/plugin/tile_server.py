"""The sample scene as an XYZ, WMTS and WMS service on loopback."""

import contextlib
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

from desktop import SAMPLE
from osgeo import gdal

HALF_WORLD_M = 20037508.342789244

WMS = """<WMS_Capabilities version="1.3.0" xmlns="http://www.opengis.net/wms" xmlns:xlink="http://www.w3.org/1999/xlink">
<Service><Name>WMS</Name></Service><Capability><Request><GetMap><Format>image/png</Format>
<DCPType><HTTP><Get><OnlineResource xlink:href="{url}/wms?"/></Get></HTTP></DCPType></GetMap></Request>
<Layer><Name>scene</Name><Title>scene</Title><CRS>EPSG:3857</CRS>
<BoundingBox CRS="EPSG:3857" minx="0" miny="6000000" maxx="1000000" maxy="7000000"/></Layer>
</Capability></WMS_Capabilities>"""

# Its extent is small because QGIS may draw all of it, and from one fine level a country is millions of tiles.
WMTS = """<Capabilities xmlns="http://www.opengis.net/wmts/1.0" xmlns:ows="http://www.opengis.net/ows/1.1"
version="1.0.0"><Contents><Layer><ows:Identifier>scene</ows:Identifier><ows:Title>scene</ows:Title>
<ows:WGS84BoundingBox><ows:LowerCorner>4.35 51.866</ows:LowerCorner><ows:UpperCorner>4.364 51.875</ows:UpperCorner>
</ows:WGS84BoundingBox><Style><ows:Identifier>default</ows:Identifier></Style><Format>image/png</Format>
<TileMatrixSetLink><TileMatrixSet>web</TileMatrixSet></TileMatrixSetLink>
<ResourceURL format="image/png" resourceType="tile" template="{url}/{{TileMatrix}}/{{TileCol}}/{{TileRow}}"/></Layer>
<TileMatrixSet><ows:Identifier>web</ows:Identifier><ows:SupportedCRS>EPSG:3857</ows:SupportedCRS>
<TileMatrix><ows:Identifier>18</ows:Identifier><ScaleDenominator>2132.729583849784</ScaleDenominator>
<TopLeftCorner>-20037508.342789244 20037508.342789244</TopLeftCorner>
<TileWidth>256</TileWidth><TileHeight>256</TileHeight>
<MatrixWidth>262144</MatrixWidth><MatrixHeight>262144</MatrixHeight></TileMatrix></TileMatrixSet>
</Contents></Capabilities>"""


def tile_bounds(zoom, column, row):
    side = 2 * HALF_WORLD_M / 2**zoom
    left = column * side - HALF_WORLD_M
    top = HALF_WORLD_M - row * side
    return left, top - side, left + side, top


class Handler(BaseHTTPRequestHandler):
    timeout = 2  # Qt opens connections that it may never use, and one would hold up the whole server

    def do_GET(self):
        url = urlsplit(self.path.removeprefix(self.server.prefix))
        query = {key.upper(): value for key, value in parse_qsl(url.query)}
        if "BBOX" in query:
            self.picture(tuple(map(float, query["BBOX"].split(","))), int(query["WIDTH"]), int(query["HEIGHT"]))
        elif url.path in ("/wms", "/WMTSCapabilities.xml"):
            self.reply("text/xml", (WMS if url.path == "/wms" else WMTS).format(url=self.server.url).encode())
        else:
            self.picture(tile_bounds(*map(int, url.path.split("/")[1:])), 256, 256)

    def picture(self, bounds, width, height):
        self.server.answering.wait()
        if status := 404 if self.server.fails(bounds) else self.server.status():
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                if self.server.retry_after:
                    self.send_header("Retry-After", self.server.retry_after)
                self.send_header("Content-Length", "0")
                self.end_headers()
            return
        options = {"outputBounds": bounds, "width": width, "height": height, "resampleAlg": "cubic"}
        warped = gdal.Warp("", self.server.scene, format="MEM", dstSRS="EPSG:3857", **options)
        gdal.Translate(str(self.server.png), warped, bandList=[1, 1, 1])
        self.reply("image/png", self.server.png.read_bytes())

    def reply(self, kind, body):
        with contextlib.suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class TileServer(HTTPServer):
    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        # QGIS caches tiles on disk by their address, and a port comes round again in a later run.
        self.prefix = f"/{uuid.uuid4().hex}"
        self.url = f"http://127.0.0.1:{self.server_port}{self.prefix}"
        self.png = folder / "tile.png"
        self.fails = lambda bounds: False
        self.status = lambda: None
        self.retry_after = ""
        self.answering = threading.Event()
        self.answering.set()
        source = gdal.Open(str(SAMPLE))
        values = sorted(source.ReadAsArray().ravel())
        stretch = [values[len(values) // 100], values[-len(values) // 100], 1, 255]
        self.scene = gdal.Translate(
            "", source, format="MEM", outputType=gdal.GDT_Byte, scaleParams=[stretch], noData="none"
        )
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def source(self, kind):
        common = "crs=EPSG:3857&format=image/png&layers=scene"
        return {
            "xyz": f"type=xyz&zmax=19&url={self.url}/%7Bz%7D/%7Bx%7D/%7By%7D",
            "wms": f"{common}&styles=&url={self.url}/wms",
            "wmts": f"{common}&styles=default&tileMatrixSet=web&url={self.url}/WMTSCapabilities.xml",
        }[kind]
