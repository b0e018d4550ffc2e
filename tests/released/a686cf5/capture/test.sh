"$TOOL" in.mlir --torch-backend-to-linalg-on-tensors-backend-pipeline
