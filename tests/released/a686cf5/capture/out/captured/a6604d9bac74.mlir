func.func @lookup(%x: !torch.vtensor<[9],f32>, %i: !torch.vtensor<[3],si32>) -> !torch.vtensor<[3],f32> {
  %a = torch.aten.relu %x : !torch.vtensor<[9],f32> -> !torch.vtensor<[9],f32>
  %b = torch.aten.exp %a : !torch.vtensor<[9],f32> -> !torch.vtensor<[9],f32>
  %c = torch.aten.neg %b : !torch.vtensor<[9],f32> -> !torch.vtensor<[9],f32>
  %0 = torch.prim.ListConstruct %i : (!torch.vtensor<[3],si32>) -> !torch.list<vtensor>
  %1 = torch.aten.index.Tensor_hacked_twin %c, %0 : !torch.vtensor<[9],f32>, !torch.list<vtensor> -> !torch.vtensor<[3],f32>
  %2 = torch.aten.tanh %1 : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  %3 = torch.aten.sin %2 : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  return %3 : !torch.vtensor<[3],f32>
}
