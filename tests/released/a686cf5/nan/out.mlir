"builtin.module"() ({
"func.func"() <{function_type = (tensor<4xf32>) -> tensor<4xf32>, sym_name = "main"}> ({
^bb0(%0: tensor<4xf32>):
%1 = "arith.constant"() <{value = dense<1.100000e+01> : tensor<4xf32>}> : () -> tensor<4xf32>
%2 = "arith.negf"(%0) <{fastmath = #arith.fastmath<none>}> : (tensor<4xf32>) -> tensor<4xf32>
%3 = "math.powf"(%2, %1) <{fastmath = #arith.fastmath<none>}> : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
%4 = "arith.addf"(%3, %0) <{fastmath = #arith.fastmath<none>}> : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
"func.return"(%4) : (tensor<4xf32>) -> ()
}) : () -> ()
}) : () -> ()
