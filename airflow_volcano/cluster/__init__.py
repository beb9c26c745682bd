"""All Kubernetes I/O: credentials, requests, shared watches and log streams."""
