# What libraries call the same things. Names are in lower case here, with _ between all their words.

# The last word of a key, by the part that the tensor plays in its layer.
roles:
  weight: [weight, weights, kernel, w, gamma, scale, s, g, embedding, embeddings]
  bias: [bias, biases, b, beta, offset]
  mean: [running_mean, moving_mean, mean_ema, mean, rm]
  var: [running_var, moving_variance, moving_var, variance_ema, variance, var, riv]
  counter: [num_batches_tracked]

# The longest spelling wins.
synonyms:
  norm: [layer_norm, layernorm, layrnorm, layer_normalization, batch_norm, batchnorm, batch_normalization,
         group_norm, groupnorm, group_normalization, rms_norm, rmsnorm, normalization, norms, ln, bn, bns, gn]
  conv: [convolution, convs]
  linear: [linears, dense, fc, lin]
  block: [blocks, layer, layers, stage, stages, unit, units, h, resblocks, features]
  q: [query, wq]
  k: [key, wk]
  v: [value, wv]
  qkv: [in_proj, c_attn, wqkv, query_key_value]
  kv: [key_value]
  qk: [query_key]
  gate: []
  up: [ups]
  down: [downs]
  gateup: [gate_up, w_12]
  out: [o, wo, output, outputs]
  attention: [attn, att, attentions, self_attn, self_attention, multi_head_attention, sa, msa, mha]
  cross: [cross_attn, cross_attention, crossattention, encoder_attn, encoder_decoder_attention, enc_dec_attention]
  mlp: [ffn, ffns, ff, feed_forward, feedforward]
  before: [pre, input]
  after: [post]
  shortcut: [downsample, downsampling, skip, residual, branch_1, convshortcut]
  expand: [expanded, expansion]
  depthwise: [dw, dwconv]
  project: [pwl]
  proj: [projection]
  se: [squeeze_excitation, squeeze_excite]
  scale: [layer_scale, ls, gamma, lambda]
  stem: [root]
  embed: [embedding, embeddings, embedder, emb, embs, embeds]
  position: [pos, positions, positional, wpe]
  token: [tokens, tok, word, wte]
  class: [cls]
  head: [heads, classifier, logits, predictions]
  final: [last, ln_f, norm_f]
  encoder: [enc]
  decoder: [dec]
  middle: [mid, bottleneck]

# These say what kind of layer it is, or nothing, and not which one.
empty: [norm, conv, linear, block, proj, model, net, self, to, c, parameter, transformer]

# A name has at most one word of each list, so two layers with different ones are different layers.
exclusive:
  - [q, k, v, out, qkv, kv, qk]
  - [class, mask, dist, position]
  - [pooler, head]

# Which of two layers computes first. The first list that has a word of each decides.
order:
  - [attention, cross, [mlp, intermediate], [out, final]]
  - [[stem, embed], block, [head, final, pooler]]
  - [before, after]
  - [[expand, pw], depthwise, project]
# Usual, but too often otherwise to rely on.
usual_order:
  - [q, k, v, [out, proj]]
  - [gate, up]
  - [[encoder, down], middle, [decoder, up]]

# Tensors that are fused along their outputs, in this order, under the name of the whole.
fused:
  qkv: [q, k, v]
  kv: [k, v]
  qk: [q, k]
  gateup: [gate, up]

# A matrix with one of these in its name is a look-up table, with a row for each entry in every library.
tables: [embed, position, token, table, shared]

# Names whose tensors have the usual shape and another order inside. A pair with one on just one side is a guess.
traps:
  query_key_value: q, k and v may be interleaved by head, as in GPT-NeoX, BLOOM and Falcon
  "(wq|wk)$": rotary embeddings may pair the rows of q and k in another order, as in Meta's Llama
  "(^|_)(lstm|gru)(_|$).*(kernel|cell)": the gates of a recurrent layer may be in another order
