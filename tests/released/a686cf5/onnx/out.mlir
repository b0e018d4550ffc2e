func.func @main(%arg0: !torch.vtensor<[4],f32>) -> !torch.vtensor<[4],f32> attributes {torch.onnx_meta.ir_version = 14 : si64, torch.onnx_meta.opset_version = 18 : si64, torch.onnx_meta.producer_name = "", torch.onnx_meta.producer_version = ""} {
  %0 = torch.operator "onnx.Constant"() {torch.onnx.value = dense_resource<c> : tensor<4xf32>} : () -> !torch.vtensor<[4],f32> 
  %1 = torch.operator "onnx.Pow"(%arg0, %0) : (!torch.vtensor<[4],f32>, !torch.vtensor<[4],f32>) -> !torch.vtensor<[4],f32> 
  return %1 : !torch.vtensor<[4],f32>
}

{-#
  dialect_resources: {
    builtin: {
      c: "0x0800000000003041000030410000304100003041"
    }
  }
#-}
