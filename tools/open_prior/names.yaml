# What the built-in model is told about names of things. All of it is model-labelled, and was
# written with the class names of VG150, COCO and VRD known.

# Each line has things, and then names that behave like the mean of them. The things are VG150's
# classes or names from an earlier line. A thing named twice counts twice. "-" is nothing.
alike:
  # People
  - person, man, woman | human, adult, pedestrian, passenger, spectator, customer, tourist, visitor,
    student, worker, friend, couple, someone, human body, individual
  - man, guy | gentleman, male, father, groom, businessman, policeman, officer, soldier, fireman,
    farmer, cowboy, chef, cook, waiter, doctor, pilot, astronaut, driver, musician, priest, grandfather
  - woman, lady | women, female, mother, bride, nurse, dancer, grandmother
  - child, kid | children, baby, toddler, infant, teenager
  - people, men | crowd, audience, family, team
  - player, man | athlete, batter, catcher, umpire, referee, goalkeeper, runner, golfer
  - person, man, boy | rider, cyclist, biker, motorcyclist, jockey, surfer, skater, skateboarder, swimmer
  - skier | snowboarder
  # Bodies
  - leg, paw | foot, feet, hoof, knee, claw
  - finger | thumb, toe
  - arm | elbow, wrist, shoulder
  - mouth | lip, tooth, teeth, tongue, beak
  - hair, mouth | beard, moustache, mustache
  - hair | ponytail, mane, fur, wig
  - ear | horn, antler, tusk
  - wing | feather, fin
  - neck, head | body, chest, torso
  # What is worn
  - shirt | t shirt, tshirt, blouse, jersey, sweater, sweatshirt, hoodie, top, tank top, vest, uniform,
    clothes, clothing, outfit, apron, polo, cardigan, swimsuit, bikini, costume, pajamas
  - jacket, coat | suit, blazer, raincoat, wetsuit, robe, cloak, life jacket, space suit
  - shirt, coat | dress, gown
  - pant, pant, jean | pants, trousers, leggings, overalls
  - jean | jeans
  - short | shorts, skirt, trunks, underwear
  - shoe, shoe, sneaker | footwear, sandal, slipper, flip flop, high heel, trainer, cleat, skate
  - hat, cap | beanie, hood, headband, bandana, crown, turban, visor, headphones, headset, veil
  - glass, cap | glasses, sunglasses, eyeglasses, spectacles, goggles, shades
  - tie | necktie, bow tie, scarf, necklace, belt, collar, badge, mask, lanyard
  - glove | mitten, mitt, baseball glove
  - glove, tie | watch, wristwatch, bracelet, wristband, ring, earring, jewelry
  # What is carried
  - bag | backpack, handbag, purse, rucksack, sack, pouch, shopping bag
  - bag, bag, box | suitcase, luggage, baggage, briefcase
  - umbrella | parasol
  - phone | cell phone, cellphone, mobile phone, smartphone, telephone, camera, microphone, wallet
  - phone, book | remote, remote control, controller, tablet, calculator, toy, card
  - racket | tennis racket, racquet, baseball bat, bat, paddle, oar, golf club, stick, hockey stick,
    guitar, violin, broom, shovel, gun, sword, cane, ski pole, fishing rod
  - fork | knife, spoon, spatula, chopsticks, utensil, cutlery, silverware
  - fork, phone | scissors, pen, pencil, toothbrush, brush, comb, hair drier, hair dryer, tool, hammer,
    screwdriver, wrench, key, cigarette, flashlight
  - racket, orange | ball, sports ball, football, soccer ball, tennis ball, baseball, basketball,
    volleyball
  - racket, kite, orange | frisbee
  - kite | balloon, parachute, drone
  - skateboard, surfboard, ski | snowboard, sled
  - ski | skis
  # Vehicles
  - car, car, vehicle | automobile, taxi, cab, suv, sedan, jeep, limousine, police car
  - car, truck | van, minivan, pickup, ambulance, camper
  - truck | lorry, fire truck, fire engine, tractor, trailer, bulldozer, excavator, forklift
  - bus | coach, school bus
  - train, train, bus | tram, trolley, streetcar, subway, locomotive, train car
  - bike | bicycle, tricycle
  - motorcycle | motorbike, scooter, moped
  - bike, truck, basket | cart, wagon, carriage, stroller, wheelchair, wheelbarrow, shopping cart
  - boat | ship, sailboat, yacht, canoe, kayak, ferry, raft
  - airplane, plane | aeroplane, aircraft, jet, airliner, helicopter, rocket, space shuttle
  - tire | tyre
  - engine | motor, propeller, exhaust
  - light, windshield | headlight, taillight, bumper, side mirror, fender
  - sign, number, windshield | license plate
  - handle | handlebar, knob, steering wheel, pedal, strap, lid, button
  - seat | saddle
  # Animals
  - dog | puppy, hound, terrier, wolf, fox, pet
  - cat | kitten, rabbit, squirrel, rat, hamster
  - horse | pony, foal, donkey, camel
  - cow | cattle, bull, calf, ox, buffalo, pig
  - sheep | lamb, goat
  - zebra, giraffe, animal | deer, antelope, llama, kangaroo
  - elephant, animal | rhinoceros, hippopotamus, dinosaur
  - bear, cat, animal | lion, tiger, leopard, monkey, gorilla, panda, mammal
  - bird | duck, goose, geese, swan, seagull, pigeon, parrot, eagle, owl, chicken, penguin, butterfly, bee
  - animal | fish, whale, dolphin, turtle, snake, lizard, frog, insect
  - bear, pillow | teddy bear, stuffed animal, doll
  # Furniture and rooms
  - bench, chair, bed | couch
  - couch | sofa, futon
  - chair | armchair, stool, office chair, high chair, recliner, furniture
  - table | dining table, coffee table, picnic table, tablecloth
  - table, desk, stand | nightstand, dresser, workbench, piano
  - counter | countertop, worktop, kitchen island
  - cabinet | cupboard, wardrobe, closet, locker
  - shelf, shelf, cabinet | bookshelf, bookcase, rack
  - bed | mattress, crib
  - pillow | cushion
  - pillow, towel | blanket, quilt, sheet, duvet
  - towel | cloth, toilet paper, paper towel
  - curtain | blinds, drape
  - lamp, light | chandelier, lantern, ceiling fan, light bulb
  - counter, cabinet, sink | stove, oven, cooker, dishwasher, washing machine, fireplace, grill
  - cabinet | refrigerator, fridge, freezer
  - box, pot, cabinet | microwave, toaster, blender, coffee maker, appliance, machine, printer
  - sink, sink, toilet | bathtub, tub, basin, shower, urinal
  - handle | faucet, tap
  - screen, laptop | monitor, tv, television, display, computer, desktop, pc
  - laptop, phone, book | keyboard, mouse, mice, speaker, radio
  - clock, sign, window | picture, painting, photo, photograph, poster, mirror, picture frame,
    calendar, whiteboard, blackboard
  - tile, room, sidewalk | floor
  - tile, towel | rug, carpet, mat
  - room, room, building | wall
  - room | kitchen, bathroom, bedroom, living room, office, restaurant
  - "- | ceiling"
  # On a table
  - cup | mug, teacup, tumbler
  - cup, cup, glass | wine glass, drinking glass, drink, beverage, coffee, tea, beer, wine, juice
  - bottle | flask, jar, jug, pitcher, thermos, soap, shampoo
  - bottle, cup | can, tin, candle
  - plate | dish, platter, tray, saucer, cutting board
  - pot, bowl | pan, frying pan, saucepan, kettle, teapot
  - pot, vase | flowerpot, planter, urn
  - box | carton, crate, package, case, cube, block, container, brick
  - box, basket, pot | bucket, barrel
  - box, basket, pole | trash can, garbage can, bin, wastebasket, dumpster
  - paper | napkin, newspaper, document, envelope, menu, tissue
  - book | magazine, notebook, folder
  - pizza, food | sandwich, hot dog, hamburger, burger, cake, donut, doughnut, pie, bread, cookie,
    pastry, muffin, toast, dessert, ice cream
  - food | meal, meat, steak, sausage, egg, cheese, rice, pasta, fries, salad, soup, sauce
  - fruit, orange | apple, pear, lemon, peach, strawberry, grape, melon, pineapple
  - vegetable | broccoli, carrot, tomato, potato, onion, lettuce, pepper, mushroom, cucumber, pumpkin
  # Outdoors
  - street | road, highway, lane, avenue, intersection, crosswalk, parking lot, runway, asphalt
  - sidewalk | pavement, path, trail, walkway, platform, pier, dock, deck
  - hill, snow, beach, sidewalk | grass, field, lawn, meadow, pasture, ground, dirt, gravel, court,
    park, yard
  - beach | sand, shore, desert
  - snow | ice, slope
  - wave | water, sea, ocean, lake, river, pond, pool, harbor
  - "- | sky"
  - "- | cloud, sun, moon"
  - tree | palm, pine, oak, forest, woods, foliage
  - plant, tree | bush, shrub, hedge
  - plant | potted plant, houseplant, cactus, fern, weed
  - flower | rose, tulip, bouquet
  - trunk, rock | log, stump
  - rock | stone, boulder
  - mountain, hill | cliff, peak
  - building | skyscraper, church, castle, store, shop, hotel, station, stadium, factory, apartment
  - house, building | barn, shed, hut, cabin, garage, tent
  - tower | clock tower, steeple, lighthouse, chimney, dome, crane
  - building, track, fence | bridge
  - roof | awning, canopy, balcony
  - fence | gate, barrier, net
  - railing | rail, handrail
  - track | railway, railroad, train track
  - sidewalk, rock, railing | ramp, stairs, staircase, step, curb, ladder
  - pole, post | pillar, column, mast, antenna
  - pole, light, lamp | street light, streetlight, lamp post
  - light, sign | traffic light, traffic signal, stoplight
  - sign | stop sign, street sign, traffic sign, billboard, banner
  - post, pole, bench | fire hydrant, hydrant, parking meter, cone, traffic cone, mailbox, bollard, statue,
    sculpture, fountain
  - wire | cable, cord, rope, chain, leash, hose, pipe
  - logo, letter | text, word, sticker, graffiti

# Groups for the rules below. A name that is like a member belongs as far as it is alike.
groups:
  people: boy, child, girl, guy, kid, lady, man, men, people, person, player, skier, woman
  animals: animal, bear, cat, cow, dog, elephant, giraffe, horse, sheep, zebra
  pets: cat, dog
  draught animals: horse, ox, donkey
  road vehicles: bike, bus, car, motorcycle, truck, vehicle
  cars: bus, car, truck, vehicle
  trains: train
  carts: cart, wagon, carriage, trailer
  luggage: suitcase, luggage, baggage
  boats: boat
  fliers: airplane, plane, bird, kite
  kites: kite
  swimmers: swimmer, surfer, surfboard, duck, swan, fish, whale, dolphin
  scenery: building, house, tower, mountain, hill, tree, roof
  street furniture: bench, fence, flag, pole, post, sign, umbrella, traffic light, street light, hydrant
  roads: street, sidewalk, track
  land: grass, field, lawn, meadow, pasture, ground, dirt, gravel, court, park, yard, beach, snow
  water: wave
  sky: sky
  clouds: cloud, sun, moon
  ceiling: ceiling
  floor: floor, carpet
  rugs: rug, mat
  walls: wall
  furniture: bed, bench, cabinet, chair, desk, table, toilet, refrigerator, stove, oven
  lamps: lamp, light
  hangings: clock, picture, painting, photo, photograph, poster, mirror, picture frame, calendar,
    whiteboard, blackboard, shelf, window
  worktops: table, desk, counter
  tabletop things: bottle, bowl, book, cup, laptop, plate, vase, phone, fork, paper, pot, box, monitor,
    tv, television, computer, keyboard, mouse, microwave, toaster, blender
  screens: monitor, tv, television, display, computer, desktop, pc
  desk things: keyboard, mouse, mice
  basins: sink
  taps: faucet, tap
  stoves: stove, oven, cooker, grill
  pans: pot, pan, frying pan, saucepan, kettle
  umbrellas: umbrella
  instruments: guitar, violin, piano
  toys: frisbee, ball, sports ball, tennis ball, toy, stick
  ramps: ramp, stairs, staircase, step

# What VG150's counts lack: subjects, concept, objects, and the rate that is added.
rules:
  - sky | above | people, animals, road vehicles, trains, boats, street furniture | 0.03
  - sky | above | scenery, roads, land, water, fliers | 0.06
  - clouds | above | people, animals, road vehicles, trains, boats, scenery, land, water | 0.02
  - clouds, fliers | inside | sky | 0.1
  - fliers | flying in | sky | 0.05
  - ceiling | above | furniture, people | 0.02
  - lamps | hanging from | ceiling | 0.05
  - hangings | mounted on | walls | 0.05
  - boats, swimmers | inside | water | 0.1
  - furniture | on | floor | 0.04
  - rugs | on | floor | 0.1
  - people, animals | on | land, floor, ramps | 0.04
  - animals | standing on | land | 0.04
  - road vehicles | on | land | 0.02
  - tabletop things | on | worktops | 0.02
  - pans | on | stoves | 0.05
  - taps | above | basins | 0.05
  - desk things | in front of | screens | 0.02
  - desk things | near | desk things | 0.03
  - people | under | umbrellas | 0.01
  - people | driving | cars | 0.002
  - people | flying | kites | 0.03
  - people | feeding | animals | 0.001
  - people | petting | pets, draught animals | 0.001
  - people | playing with | pets | 0.001
  - pets | holding | toys | 0.02
  - people | playing | instruments | 0.05
  - people | talking to | people | 0.0005
  - people | pulling | luggage | 0.005
  - people | pushing | carts | 0.01
  - draught animals | pulling | carts | 0.1
  - cars | pulling | carts | 0.01

# What is looked for and said in everyday photographs, unless the user names others.
default classes: person, hat, helmet, glasses, shirt, jacket, tie, pants, shorts, shoe, glove,
  bag, backpack, suitcase, umbrella, phone, camera, book, laptop, keyboard, mouse, monitor, television,
  remote control, dog, cat, horse, cow, sheep, elephant, bear, zebra, giraffe, bird, teddy bear, car,
  truck, bus, train, bicycle, motorcycle, boat, airplane, cart, wheel, skateboard, surfboard, skis,
  snowboard, ball, frisbee, kite, tennis racket, baseball bat, guitar, chair, bench, sofa, bed, pillow,
  table, desk, countertop, cabinet, shelf, lamp, clock, mirror, picture, window, door, curtain, rug,
  towel, sink, faucet, toilet, bathtub, stove, refrigerator, microwave, trash can, box, basket, bottle,
  cup, wine glass, bowl, plate, pot, knife, fork, spoon, vase, flower, plant, pizza, sandwich, cake,
  donut, food, banana, apple, orange, broccoli, carrot, building, tower, bridge, fence, pole, sign,
  traffic light, street light, fire hydrant, flag, road, sidewalk, grass, tree, mountain, beach, snow,
  water, sky, wall, floor, kitchen, bathroom, room, train track, toilet paper, toothbrush
default predicates: on, in, under, above, next to, behind, in front of, has, wearing, holding, carrying,
  riding, sitting on, standing on, lying on, eating, using, flying, pulling, hanging from
