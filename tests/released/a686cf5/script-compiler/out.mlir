func.func @lookup(%arg0: !torch.vtensor<[3],si32>, %arg1: !torch.vtensor<[9],f32>) -> !torch.vtensor<[3],f32> {
  %0 = torch.prim.ListConstruct %arg0 : (!torch.vtensor<[3],si32>) -> !torch.list<vtensor>
  %1 = torch.aten.index.Tensor_hacked_twin %arg1, %0 : !torch.vtensor<[9],f32>, !torch.list<vtensor> -> !torch.vtensor<[3],f32>
  return %1 : !torch.vtensor<[3],f32>
}
