"""Row blocks, and passes over them on threads or on a cluster."""
