func.func @main_graph(%arg0: !torch.vtensor<[1,16,16],si64>, %arg1: !torch.vtensor<[1,8,16,16],f32>) -> (!torch.vtensor<[?],f32>, !torch.vtensor<[1,16],f32>) attributes {torch.onnx_meta.ir_version = 9 : si64, torch.onnx_meta.opset_version = 18 : si64, torch.onnx_meta.producer_name = "pytorch", torch.onnx_meta.producer_version = "2.6.0"} {
  %0 = torch.operator "onnx.Cast"(%arg0) {torch.onnx.to = 1 : si64} : (!torch.vtensor<[1,16,16],si64>) -> !torch.vtensor<[1,16,16],f32> 
  %1 = torch.operator "onnx.Constant"() {torch.onnx.value = dense_resource<_shape_12> : tensor<1xsi64>} : () -> !torch.vtensor<[1],si64> 
  %2 = torch.operator "onnx.Reshape"(%0, %1) {torch.onnx.allowzero = 0 : si64} : (!torch.vtensor<[1,16,16],f32>, !torch.vtensor<[1],si64>) -> !torch.vtensor<[256],f32> 
  %3 = torch.operator "onnx.Unique"(%2) {torch.onnx.sorted = 1 : si64} : (!torch.vtensor<[256],f32>) -> !torch.vtensor<[?],f32> 
  %4 = torch.operator "onnx.Constant"() {torch.onnx.value = dense_resource<_scalar_13> : tensor<f32>} : () -> !torch.vtensor<[],f32> 
  %5 = torch.operator "onnx.Mul"(%3, %4) : (!torch.vtensor<[?],f32>, !torch.vtensor<[],f32>) -> !torch.vtensor<[?],f32> 
  %6 = torch.operator "onnx.Constant"() {torch.onnx.value = dense_resource<_scalar_14> : tensor<f32>} : () -> !torch.vtensor<[],f32> 
  %7 = torch.operator "onnx.Add"(%5, %6) : (!torch.vtensor<[?],f32>, !torch.vtensor<[],f32>) -> !torch.vtensor<[?],f32> 
  %8 = torch.operator "onnx.GlobalAveragePool"(%arg1) : (!torch.vtensor<[1,8,16,16],f32>) -> !torch.vtensor<[1,8,1,1],f32> 
  %9 = torch.operator "onnx.Flatten"(%8) {torch.onnx.axis = 1 : si64} : (!torch.vtensor<[1,8,1,1],f32>) -> !torch.vtensor<[1,8],f32> 
  %10 = torch.operator "onnx.Constant"() {torch.onnx.value = dense_resource<_weight_15> : tensor<8x16xf32>} : () -> !torch.vtensor<[8,16],f32> 
  %11 = torch.operator "onnx.MatMul"(%9, %10) : (!torch.vtensor<[1,8],f32>, !torch.vtensor<[8,16],f32>) -> !torch.vtensor<[1,16],f32> 
  return %7, %11 : !torch.vtensor<[?],f32>, !torch.vtensor<[1,16],f32>
}

{-#
  dialect_resources: {
    builtin: {
      _shape_12: "0x080000000001000000000000",
      _scalar_13: "0x0800000000000040",
      _scalar_14: "0x080000000000803F",
      _weight_15: "0x080000001B52ABBE3E47523E314CFCBD265EC53DF454A03E50FC2A3EED95AD3BE5070C3F63BE2F3E8C9ABABDBCB0403E95B4D63DC34661BE92A1993CF7B12DBD1D6101BF688135BD350595BD33BAE6BDDC75D8BE68B3BABD182027BC0B9FD63C0A6C95BE4175263E3BF59FBEED8F6BBD79BBAB3EBA3536BE836606BEAC3A8D3EE317CABD914A9CBDB7D0683DA3098A3EA2EF10BF5AE659BE0B7884BE1AA58EBE6BB660BE6E8E5CBE91519E3D338169BE2A99003DB8A5D23D6A803FBED616093DF2B8D63ED5FCA83DA92927BEF53B88BCF81C70BECCE48D3D30E8613E848356BE18145BBDEC92913E1F2C02BE85B6443D9DE785BE983756BEAF0106BED4480B3F056FD1BD5FAB07BE732D10BEAA9329BD09EB273EC809423D3CB3033FEEEC5A3D8A44B93E14AD8D3D64071B3EE2C7B8BEDF1B02BD79348DBCB9C978BDC3C809BF9B70613E9138C6BDE24AE0BDD5A582BD978D69BD346FD03D2FB1A2BEC6586EBEE3CD943DA913153DE6D8C0BDECEB12BEDB9C55BED3056FBC3E22973E356E87BE16FCC23E2B0F583EDDEAE7BD9877483EB9A2BBBE3FA4DDBE9617A5BE4ACAD1BD239CA6BD60E003BE209ECB3C5DA608BF709EFD3DA4ABB5BE812D29BE2361D3BDB6FE93BEEB7CAFBE49C780BE615B43BB1209173EB771103EF7967EBECDA44ABEA6AC6BBECD4DE63D186502BFE7819E3E5838F8BD169548BEE3CCAD3DDC2C843E1367AF3D"
    }
  }
#-}
