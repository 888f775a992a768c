version: 2
adapts: [zero-biases]
other_bodies:
  a stem of several convolutions: [stem.2.*]
  a hidden layer in its classifier: [head.pre_logits.*]
when:
  convnext-v1: {adapts: [unit-block-scale]}
