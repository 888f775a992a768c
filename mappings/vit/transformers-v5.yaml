version: 2
include: {vit/hub-vit-v5: ""}
when:
  classifier: {include: {vit/hub-vit-v5: vit.}}
  distilled classifier: {include: {vit/hub-vit-v5: deit.}}
  layer-scale: {include: {vit/hub-dinov2-v5: ""}}
  layer-scale classifier: {include: {vit/hub-dinov2-v5: dinov2.}}
  layer-scale registers classifier: {include: {vit/hub-dinov2-v5: dinov2_with_registers.}}
  pre-norm: {include: {vit/hub-clip: ""}}
  pre-norm classifier: {include: {vit/hub-clip: vision_model.}}
