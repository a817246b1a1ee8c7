"""Rewriting nodes for another opset, and replacing them with their definitions."""
