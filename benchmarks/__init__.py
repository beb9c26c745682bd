"""Ours and the stock Kubernetes provider, side by side on a real kube-apiserver. See docs/performance.md."""
