# Captions, ImageNet classes and referring expressions are model-labelled.
# Boxes are (left, top, right, bottom) in the pixels of the whole photograph.
photos:
  astronaut: {file: scikit-image/astronaut.png, credit: "NASA, public domain"}
  brick: {file: scikit-image/brick.png, credit: "CC0Textures, CC0"}
  camera: {file: scikit-image/camera.png, credit: "Lav Varshney, CC0"}
  cat: {file: scikit-image/chelsea.png, credit: "Stefan van der Walt, CC0"}
  china: {file: scikit-learn/china.jpg, credit: "danielbuechele on Flickr, CC BY 2.0"}
  coffee: {file: scikit-image/coffee.png, credit: "Rachel Michetti, CC0"}
  coins: {file: scikit-image/coins.png, credit: "Brooklyn Museum, no known restrictions"}
  flower: {file: scikit-learn/flower.jpg, credit: "vultilion on Flickr, CC BY 2.0"}
  grass: {file: scikit-image/grass.png, credit: "via scikit-image, CC0"}
  gravel: {file: scikit-image/gravel.png, credit: "CC0Textures, CC0"}
  hubble: {file: scikit-image/hubble_deep_field.jpg, credit: "NASA, public domain"}
  motorcycle: {file: scikit-image/motorcycle_left.png, credit: "Middlebury 2014 stereo data, via scikit-image"}
  retina: {file: scikit-image/retina.jpg, credit: "Mikael Häggström, CC0"}
  rocket: {file: scikit-image/rocket.jpg, credit: "SpaceX, public domain"}
  text: {file: scikit-image/text.png, credit: "via scikit-image, public domain"}
  tissue: {file: scikit-image/ihc.png, credit: "via scikit-image, no known restrictions"}

regions:
  cat:
    photo: cat
    box: [90, 0, 390, 300]
    label: 281
    captions:
      - A tabby cat with green eyes stares past the camera.
      - The face of a brown striped cat with a pink nose.
      - A cat with long white whiskers looks to the side.
      - A close view of a ginger and brown kitten.
      - A furry pet watches something with wide eyes.
    expressions:
      the pink nose: [232, 222, 294, 268]
      the eye on the left: [135, 85, 210, 148]
      the eye on the right: [292, 110, 345, 162]
  espresso:
    photo: coffee
    box: [90, 0, 490, 400]
    label: 967
    captions:
      - A cup of espresso sits on a red saucer with a spoon.
      - A small cup of coffee on a wooden table.
      - A red and white cup is half full of coffee.
      - A hot drink is served with a silver teaspoon.
      - Coffee with light brown foam in a ceramic cup.
    expressions:
      the cup of coffee: [170, 18, 412, 305]
      the silver spoon: [325, 215, 400, 326]
  motorcycle:
    photo: motorcycle
    box: [100, 0, 700, 500]
    label: 665
    captions:
      - A red motorcycle is parked in a garage.
      - A motorbike with a black seat stands on a concrete floor.
      - A shiny red bike stands in front of storage shelves.
      - A side view of a motorcycle in a cluttered workshop.
      - Someone has left a red motorbike indoors on its stand.
    expressions:
      the front wheel: [505, 285, 685, 452]
      the metal engine: [320, 235, 465, 365]
      the cardboard boxes on the shelf: [525, 28, 685, 100]
      the red fuel tank: [325, 160, 475, 235]
  pagoda:
    photo: china
    box: [20, 20, 380, 380]
    label: 698
    captions:
      - A tall Chinese pagoda rises above the trees.
      - An ornate temple with tiered roofs overlooks a lake.
      - A red tower with curved eaves under a pale sky.
      - An old palace building with several balconies on a hill.
      - Traditional Asian architecture with orange and green roofs.
    expressions:
      the top roof of the tower: [95, 30, 315, 140]
      the lake: [320, 215, 380, 335]
      the green trees: [20, 310, 150, 380]
  astronaut:
    photo: astronaut
    box: [20, 0, 400, 380]
    captions:
      - A smiling astronaut poses in an orange space suit.
      - A woman with short hair stands beside an American flag.
      - An official portrait of a female pilot in a flight suit.
      - A woman in an orange uniform smiles at the camera.
      - A happy person wears a bulky suit with a black collar.
    expressions:
      the face of the woman: [150, 15, 300, 185]
      the american flag: [20, 0, 100, 240]
      the orange suit: [25, 225, 365, 380]
  dahlia:
    photo: flower
    box: [160, 60, 470, 370]
    label: 985
    captions:
      - An orange dahlia blooms against dark green leaves.
      - A round flower with many layers of petals.
      - A peach coloured blossom seen from above.
      - A single bright flower grows in a garden.
      - The petals of a large bloom curl around a red centre.
  rocket:
    photo: rocket
    box: [130, 47, 510, 427]
    label: 657
    captions:
      - A white rocket stands on a launch pad at dusk.
      - A rocket waits between two towers under a dark blue sky.
      - Bright lamps light a spacecraft before its launch.
      - A tall missile points at the evening sky.
      - A launch site glows with floodlights at night.
    expressions:
      the white rocket: [303, 125, 340, 410]
      the tower on the left: [178, 120, 212, 415]
      the tower on the right: [430, 120, 465, 415]
  photographer:
    photo: camera
    box: [0, 30, 470, 500]
    label: 872
    captions:
      - A man in a dark coat looks through a camera on a tripod.
      - A photographer is filming in a grassy field.
      - A black and white picture of a cameraman at work.
      - A young man leans over his video camera outdoors.
      - A man with dark hair takes pictures in a park.
    expressions:
      the man in the dark coat: [0, 62, 270, 500]
      the tripod: [235, 210, 410, 500]
      the white building: [405, 115, 440, 195]
  shuttle:
    photo: astronaut
    box: [335, 0, 512, 260]
    label: 812
    captions:
      - A model of the space shuttle stands upright.
      - A toy spacecraft with a brown fuel tank.
      - A blurry white shuttle is attached to its boosters.
      - A small replica of an orbiter against a grey wall.
      - A miniature spaceship is on display.
  helmet:
    photo: astronaut
    box: [280, 320, 512, 512]
    label: 518
    captions:
      - A helmet with a shiny black visor.
      - Light reflects off the dark visor of a space helmet.
      - A round black and white helmet beside an orange sleeve.
      - Glossy protective headgear fills the picture.
      - The helmet of a pilot rests in front of a name badge.
  flag:
    photo: astronaut
    box: [0, 0, 105, 260]
    label: 557
    captions:
      - An American flag hangs in folds.
      - Red and white stripes below white stars on blue cloth.
      - Part of the flag of the United States.
      - A national banner is draped beside a grey wall.
      - A close view of the stars and stripes.
  patch:
    photo: astronaut
    box: [110, 290, 230, 410]
    captions:
      - A purple mission patch is sewn on orange fabric.
      - A round badge shows a shuttle and small flags.
      - An embroidered emblem on an orange jacket.
      - White letters run around a circular patch.
      - A crew logo is stitched on the chest of a uniform.
  spoon:
    photo: coffee
    box: [300, 200, 440, 340]
    captions:
      - A shiny spoon rests on a red saucer.
      - Lights are reflected in the bowl of a metal teaspoon.
      - A close view of silver cutlery on a dish.
      - A polished spoon lies under the edge of a cup.
      - A steel utensil gleams on a glazed plate.
  bench:
    photo: motorcycle
    box: [20, 90, 260, 290]
    label: 703
    captions:
      - A wooden bench stands behind the tail of a motorcycle.
      - The black seat and rear light of a red bike.
      - Old garden furniture is stored behind a motorbike.
      - A red rear fender in front of a brown bench.
      - A leather saddle above a back wheel near a wooden seat.
  shelves:
    photo: motorcycle
    box: [500, 10, 740, 250]
    label: 478
    captions:
      - Cardboard boxes are stacked on metal shelves.
      - A storage rack holds cartons and a red bin.
      - Brown packages fill the shelves behind a headlight.
      - A grey shelving unit full of boxes in a garage.
      - Parcels and plastic tubs are kept in a storeroom.
    expressions:
      the round headlight: [503, 122, 560, 185]
      the red plastic bin: [530, 180, 615, 245]
      the boxes on the top shelf: [525, 28, 685, 100]
  engine:
    photo: motorcycle
    box: [290, 220, 470, 400]
    captions:
      - The silver engine of a motorcycle.
      - A motor with cooling fins under a red tank.
      - A chrome exhaust pipe curves below an engine.
      - Metal machine parts with a round cover.
      - A close view of the cylinders of a bike.
  wheel:
    photo: motorcycle
    box: [490, 260, 710, 480]
    label: 535
    captions:
      - The front wheel of a motorcycle with a disc brake.
      - A black tire under a red fender.
      - A wheel with dark spokes rests on the floor.
      - A chrome fork holds a rubber tire.
      - A close view of the tread and brake of a bike wheel.
  lake:
    photo: china
    box: [350, 130, 570, 330]
    label: 975
    captions:
      - A hazy lake with a small island.
      - Tiny boats float on calm water far below.
      - Mist hangs over a wide bay behind the trees.
      - A view of pale water from a wooded hill.
      - A distant shore fades into a white sky.
  trees:
    photo: china
    box: [400, 270, 640, 427]
    captions:
      - Dense green trees grow on a hillside.
      - Sunlight falls on leafy treetops.
      - Thick bushes stand next to a dark pine.
      - The canopy of a forest hides the water.
      - Branches covered in small green leaves.
  skyline:
    photo: camera
    box: [360, 90, 512, 242]
    captions:
      - A white tower rises behind a domed building.
      - A black and white view of a city skyline.
      - A tall office block stands on a campus.
      - Distant buildings under a grey sky.
      - A low curved roof in front of a skyscraper.
  mast:
    photo: rocket
    box: [0, 0, 160, 300]
    captions:
      - A steel lattice tower against a blue sky.
      - A dark metal mast at twilight.
      - The crossed beams of a tall pylon.
      - A radio tower stands in the evening light.
      - The silhouette of a narrow iron structure.
  eye:
    photo: cat
    box: [120, 65, 225, 165]
    captions:
      - A single green eye with a black pupil.
      - An extreme close view of the eye of an animal.
      - A yellow iris is surrounded by brown fur.
      - Light glints in one large feline eye.
      - One round eye with a dark rim.
  coins:
    photo: coins
    box: [40, 0, 343, 303]
    captions:
      - Old coins are laid out in rows.
      - A collection of ancient money on a dark background.
      - Silver coins stamped with heads and figures.
      - Four rows of round metal pieces in a museum.
      - A black and white photo of Greek currency.
  bricks:
    photo: brick
    box: [0, 0, 512, 512]
    captions:
      - Grey bricks are laid in long rows.
      - A brick pavement seen at an angle.
      - Pale mortar runs between dark blocks.
      - A black and white picture of a brick wall.
      - A pattern of narrow rectangular tiles.
  grass:
    photo: grass
    box: [0, 0, 300, 300]
    captions:
      - Tangled blades of grass seen from above.
      - A patch of dry lawn in black and white.
      - Straw and small leaves cover the ground.
      - A rough texture of cut grass.
      - Weeds grow among matted turf.
  gravel:
    photo: gravel
    box: [0, 0, 300, 300]
    captions:
      - Small grey stones cover the ground.
      - A gravel path seen from above.
      - A pile of pebbles in black and white.
      - Crushed rock of many shapes.
      - Loose chips of stone on a driveway.
  galaxies:
    photo: hubble
    box: [300, 200, 900, 800]
    captions:
      - Distant galaxies shine in deep space.
      - A telescope picture of many stars.
      - Coloured points of light on a black background.
      - The night sky is filled with tiny spirals.
      - An astronomy photo of the far universe.
  retina:
    photo: retina
    box: [0, 0, 1411, 1411]
    captions:
      - A medical photograph of a human retina.
      - Thin blood vessels spread across an orange disc.
      - A scan shows the back of an eyeball.
      - A red circle with branching veins and a bright spot.
      - The optic nerve is seen during an eye exam.
  tissue:
    photo: tissue
    box: [0, 0, 512, 512]
    captions:
      - Stained tissue under a microscope.
      - Brown glands are surrounded by pale blue cells.
      - A pathology slide of a biopsy.
      - A magnified section of the colon.
      - A laboratory sample dyed brown and blue.
  handwriting:
    photo: text
    box: [100, 0, 330, 172]
    captions:
      - Equations are handwritten on lined paper.
      - Mathematical symbols in black ink.
      - A slanted view of notes on a page.
      - Someone has scribbled a formula with a pen.
      - Dark letters and numbers on a grey sheet.
