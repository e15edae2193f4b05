# Recorded stereo pairs, other than street scenes.

middlebury:
  title: Middlebury, evaluation kit (MiddEval3)
  tags: {domain: real}
  fields:
    occlusion: &occlusion {names: [visible, occluded]}
  # Each size holds the same scenes, so only the largest there is read.
  under: MiddEval3/trainingF
  files:
    left: "{scene}/im0.png"
    right: "{scene}/im1.png"
    disparity: "{scene}/disp0GT.pfm"
    occlusion: {path: "{scene}/mask0nocc.png", optional: true, classes: &nocc {255: visible, 128: occluded, 0: ignore}}
  layouts:
    - under: MiddEval3/trainingH
    - under: MiddEval3/trainingQ

middlebury2014:
  title: Middlebury 2014
  tags: {domain: real}
  files:
    left: "{scene}-{calibration:perfect|imperfect}/im0.png"
    right: "{scene}-{calibration:perfect|imperfect}/im1.png"
    # The scenes of the benchmark's test set come without it.
    disparity: {path: "{scene}-{calibration:perfect|imperfect}/disp0.pfm", optional: true}

eth3d:
  title: ETH3D two-view
  tags: {domain: real}
  fields:
    occlusion: *occlusion
  files:
    left: "two_view_training/{scene}/im0.png"
    right: "two_view_training/{scene}/im1.png"
    disparity: "two_view_training_gt/{scene}/disp0GT.pfm"
    occlusion: {path: "two_view_training_gt/{scene}/mask0nocc.png", optional: true, classes: *nocc}
  layouts:
    - under: two_view_training
      files:
        left: "{scene}/im0.png"
        right: "{scene}/im1.png"
        disparity: "{scene}/disp0GT.pfm"
        occlusion: "{scene}/mask0nocc.png"

instereo2k:
  title: InStereo2K
  tags: {domain: real}
  # Scenes lie two levels below train, and one below test.
  under: "{split:train|test}/{folder:**}"
  files:
    left: "{scene}/left.png"
    right: "{scene}/right.png"
    disparity: {path: "{scene}/left_disp.png", divide_by: 100, invalid: 0}
