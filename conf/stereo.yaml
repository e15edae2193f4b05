# Two stereo datasets as one table. Point each root at your copy: a relative one starts at this file's folder.
# docs/config.md describes every key.
fields:
  left: {kind: image}
  right: {kind: image}
  disparity: {kind: disparity}
  segmentation: {kind: mask}

sources:
  kitti:
    root: ../data/kitti2015/training
    tags: {domain: real}
    files:
      # Each scene has the frames _10 and _11, and only _10 is labelled.
      left: "image_2/{scene}_10.png"
      right: "image_3/{scene}_10.png"
      disparity: {path: "disp_occ_0/{scene}_10.png", divide_by: 256, invalid: 0}
      segmentation: {path: "semantic/{scene}_10.png", optional: true}

  flyingthings:
    root: ../data/flyingthings3d
    tags: {domain: simulated}
    files:
      left: "frames_cleanpass/{split}/{letter}/{scene}/left/{frame}.png"
      right: "frames_cleanpass/{split}/{letter}/{scene}/right/{frame}.png"
      disparity: "disparity/{split}/{letter}/{scene}/left/{frame}.pfm"
