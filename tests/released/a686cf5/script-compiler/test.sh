"$TOOL" "$1" --torch-backend-to-linalg-on-tensors-backend-pipeline 2>&1 | grep -q 'requires all operands'
