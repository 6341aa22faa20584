"""PCFI: patches routed by compressive sensing through 3, 6 or 9 U-Net modules."""
