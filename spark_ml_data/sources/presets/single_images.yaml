# One image a sample.

voc:
  title: Pascal VOC segmentation
  tags: {domain: real}
  fields:
    segmentation:
      names: [background, aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable, dog, horse,
              motorbike, person, pottedplant, sheep, sofa, train, tvmonitor]
  under: VOCdevkit/VOC2012
  # Most images have no mask, and are left out.
  first: segmentation
  files:
    image: "JPEGImages/{frame}.jpg"
    segmentation:
      path: "SegmentationClass/{frame}.png"
      classes:
        {0: background, 1: aeroplane, 2: bicycle, 3: bird, 4: boat, 5: bottle, 6: bus, 7: car, 8: cat, 9: chair,
         10: cow, 11: diningtable, 12: dog, 13: horse, 14: motorbike, 15: person, 16: pottedplant, 17: sheep,
         18: sofa, 19: train, 20: tvmonitor, 255: ignore}
  layouts:
    - under: VOCdevkit/VOC2007

image_folder:
  title: A folder of images for each class
  fields:
    label: {kind: class}
  # Formats that are not read are listed too, so that such an image is reported and not passed over.
  files:
    image: "{split:train|training|val|valid|validation|dev|eval|test|testing}/{label}/{folder:**}/\
      {file}.{extension:jpg|jpeg|jfif|png|bmp|gif|ppm|pgm|tif|tiff|webp|heic|avif}"
  layouts:
    - files:
        image: "{label}/{folder:**}/{file}.{extension:jpg|jpeg|jfif|png|bmp|gif|ppm|pgm|tif|tiff|webp|heic|avif}"
