"""scikit-image's default SSIM parameters for uint8, shared by the CPU and GPU implementations."""

WINDOW = 7
C1, C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
