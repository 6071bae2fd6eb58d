"""Ten copies that programs often make, for the benchmarks on the host and on a GPU."""

import ml_dtypes

BFLOAT16 = ml_dtypes.bfloat16
FRAME = (1080, 1920, 3)


def permuted(shape, dtype, *axes):
    opencv = "cv2.transpose(x)" if axes == (1, 0) else f"cv2.transposeND(x, {axes})"
    return shape, dtype, f"x.transpose{axes}", f"t.permute{axes}.contiguous()", opencv


# For each: the source `x`, the view of it to copy, and the same copy in PyTorch and in OpenCV.
CASES = {
    "float32 4096 x 4096, transposed": permuted((4096, 4096), "float32", 1, 0),
    "float32 3072 x 768, transposed": permuted((3072, 768), "float32", 1, 0),
    "bfloat16 4096 x 11008, transposed": (
        *permuted((4096, 11008), BFLOAT16, 1, 0)[:-1],
        "cv2.transpose(x.view('uint16'))",
    ),
    "float32 OIHW to HWIO": permuted((512, 512, 3, 3), "float32", 2, 3, 1, 0),
    "float32 NCHW to NHWC": permuted((32, 64, 56, 56), "float32", 0, 2, 3, 1),
    "uint8 NHWC to NCHW": permuted((64, 224, 224, 3), "uint8", 0, 3, 1, 2),
    "1080p, BGR to RGB": (FRAME, "uint8", "x[..., ::-1]", "t.flip(2)", "cv2.cvtColor(x, cv2.COLOR_BGR2RGB)"),
    "1080p, mirrored": (FRAME, "uint8", "x[:, ::-1]", "t.flip(1)", "cv2.flip(x, 1)"),
    "1080p, RGBA to RGB": (
        (1080, 1920, 4),
        "uint8",
        "x[..., :3]",
        "t[..., :3].contiguous()",
        "cv2.cvtColor(x, cv2.COLOR_RGBA2RGB)",
    ),
    "1080p, BGR to planar RGB float32": (
        FRAME,
        "uint8",
        "x[..., ::-1].transpose(2, 0, 1)",
        "t.flip(2).permute(2, 0, 1).to(torch.float32, memory_format=torch.contiguous_format)",
        "cv2.dnn.blobFromImage(x, swapRB=True)",
    ),
}
