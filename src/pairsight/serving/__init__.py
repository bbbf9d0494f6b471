"""Deployment: the HTTP server and the ONNX export."""
