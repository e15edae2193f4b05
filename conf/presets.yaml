# Five stereo datasets as one table. Point each root at your copy: a relative one starts at this file's folder.
# Cityscapes and Virtual KITTI 2 have class masks, which get the same ids. docs/presets.md lists the presets.
sources:
  cityscapes: {preset: cityscapes, root: ../data/cityscapes}
  vkitti: {preset: vkitti2, root: ../data/vkitti2}
  kitti: {preset: kitti2015, root: ../data/kitti2015}
  flyingthings: {preset: flyingthings3d, root: ../data/flyingthings3d}
  tartanair: {preset: tartanair, root: ../data/tartanair}
