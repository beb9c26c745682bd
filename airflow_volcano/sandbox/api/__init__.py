"""An in-memory Kubernetes API server, with Volcano's kinds and admission. It runs nothing by itself."""
