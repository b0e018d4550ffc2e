func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c = arith.constant dense<11.0> : tensor<4xf32>
  %0 = arith.negf %x : tensor<4xf32>
  %1 = math.powf %0, %c : tensor<4xf32>
  %2 = arith.addf %1, %x : tensor<4xf32>
  return %2 : tensor<4xf32>
}
