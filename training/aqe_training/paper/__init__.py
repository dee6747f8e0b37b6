"""The paper's losses, the objectives of its hosts, and its ablation. The default network needs none of them."""
