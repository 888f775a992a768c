version: 2
include: {swin/hub-v5: ""}
when:
  classifier: {include: {swin/hub-v5: swin.}}
  output-norms: {include: {swin/hub-v5: swin.}}
