"""One way to move a file by its hash: from a peer, a NAS, the Hub, a registry or the controller."""
