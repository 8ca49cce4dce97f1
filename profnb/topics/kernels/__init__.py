"""How well do the kernels use the chip?"""
