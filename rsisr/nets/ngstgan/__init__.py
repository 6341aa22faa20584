"""NGSTGAN: an N-Gram Swin generator and a multi-attention U-Net discriminator."""
