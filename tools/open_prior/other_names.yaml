# For each of VRD's classes, a common synonym and then three rarer names. They only measure the model.
# They are model-labelled, by a model that had not seen names.yaml.
test:
  airplane: aircraft, airliner, monoplane, cessna
  bag: sack, knapsack, pouch, holdall
  ball: soccer ball, basketball, baseball, orb
  basket: wicker basket, hamper, trug, wickerwork
  bear: teddy, grizzly, kodiak, teddy
  bed: bed, berth, divan, bedstead
  bench: park bench, banquette, bleachers, seating
  bike: cycle, bmx, tricycle, ten-speed
  boat: vessel, skiff, ketch, ferry
  bottle: water bottle, decanter, flagon, thermos
  bowl: basin, colander, crock, terrine
  box: crate, carton, coffer, package
  building: structure, edifice, townhouse, courthouse
  bus: autobus, double-decker, motorcoach, omnibus
  bush: hedge, thicket, hedgerow, privet
  cabinet: cupboard, credenza, armoire, dresser
  camera: camera, webcam, slr, point-and-shoot
  can: soda can, tin, jerrycan, cannister
  car: auto, hatchback, convertible, roadster
  cart: wagon, carriage, wheelbarrow, dray
  cat: kitty, feline, calico, tomcat
  chair: armchair, wingback, lounger, throne
  clock: wall clock, timepiece, timekeeper, horologe
  coat: jacket, raincoat, trench, topcoat
  computer: desktop, terminal, mac, server
  cone: pylon, safety marker, delineator, witch's hat
  counter: worktop, island, work surface, tabletop
  cup: glass, tumbler, tankard, teacup
  desk: writing table, escritoire, carrel, rolltop
  dog: pup, spaniel, pooch, beagle
  elephant: elephant, mammoth, tusker, pachyderm
  engine: locomotive, turbofan, powerplant, turbojet
  face: visage, countenance, mug, physiognomy
  faucet: tap, spout, bibcock, nozzle
  giraffe: giraffe, ungulate, camelopard, herbivore
  glasses: spectacles, eyewear, readers, varifocals
  grass: field, pasture, sward, green
  hand: fist, palm, knuckles, paw
  hat: cap, beret, trilby, sombrero
  helmet: headgear, headguard, hard hat, headpiece
  horse: stallion, gelding, filly, thoroughbred
  hydrant: fireplug, fire plug, water plug, standpipe
  jacket: blazer, windbreaker, parka, fleece
  jeans: blue jeans, denims, wranglers, flares
  keyboard: keys, keypad, keyset, typewriter
  kite: kite, parasail, airfoil, paraglider
  lamp: lantern, anglepoise, chandelier, uplighter
  laptop: notebook, ultrabook, chromebook, subnotebook
  luggage: bags, portmanteau, kitbag, carryall
  monitor: display, crt, flat panel, television
  motorcycle: motorbike, scooter, superbike, harley
  mountain: peak, massif, volcano, crag
  mouse: computer mouse, pointing device, trackpad, trackball
  oven: cooker, rotisserie, microwave, aga
  pants: slacks, khakis, corduroys, joggers
  paper: document, printout, flyer, parchment
  person: woman, gentleman, passerby, teenager
  phone: telephone, smartphone, blackberry, landline
  pillow: cushion, pillowcase, neckroll, pillowslip
  pizza: pizza pie, flatbread, pepperoni, focaccia
  plane: jet, jetliner, seaplane, glider
  plant: potted plant, ficus, geranium, greenery
  plate: dish, saucer, dinnerware, crockery
  post: pillar, stanchion, picket, pylon
  pot: saucepan, stockpot, crock, planter
  ramp: incline, quarterpipe, kicker, slipway
  refrigerator: fridge, freezer, chiller, frigidaire
  road: highway, freeway, carriageway, blacktop
  roof: housetop, roofing, mansard, eaves
  sand: shore, sandbank, seashore, dunes
  shelf: bookshelf, shelving, etagere, mantelpiece
  shirt: top, tee, jersey, henley
  shoe: boot, moccasin, plimsoll, sandal
  shoes: footwear, moccasins, oxfords, plimsolls
  shorts: trunks, cutoffs, boardies, hotpants
  sink: washbasin, handbasin, washtub, vanity
  skateboard: skate board, pennyboard, longboard, skate deck
  skis: snow skis, carvers, telemarks, skiboards
  sky: sky, atmosphere, welkin, cloudscape
  snowboard: snow board, monoski, snowskate, splitboard
  sofa: couch, davenport, sectional, futon
  stove: range, cooktop, hotplate, cookstove
  street: avenue, thoroughfare, avenue, crescent
  suitcase: travel bag, portmanteau, carry-on, samsonite
  sunglasses: dark glasses, wayfarers, ray-bans, wraparounds
  surfboard: surf board, shortboard, paddleboard, funboard
  table: tabletop, dinette, gateleg, workbench
  tie: necktie, ascot, bowtie, neckerchief
  tower: steeple, campanile, skyscraper, lighthouse
  traffic light: stoplight, stop signal, red light, signals
  train: railroad train, streetcar, monorail, intercity
  trash can: bin, ashcan, wastebin, wheelie bin
  tree: tree, maple, sycamore, birch
  trees: forest, copse, orchard, evergreens
  truck: pickup, hauler, big rig, tipper
  umbrella: sunshade, parasol, bumbershoot, canopy
  van: delivery van, motorhome, people carrier, microbus
  vase: flower vase, urn, pitcher, flower holder
  watch: timepiece, smartwatch, chronometer, timex
  wheel: tyre, hubcap, whitewall, castor
val:
  airplane: aeroplane, jetliner, jumbo, airbus
  bag: handbag, satchel, tote, rucksack
  ball: football, volleyball, sphere, softball
  basket: hamper, pannier, creel, punnet
  bear: grizzly, bruin, cub, panda
  bed: mattress, cot, bunk, four-poster
  bench: seat, pew, settle, bleacher
  bike: bicycle, tandem, fixie, velocipede
  boat: ship, dinghy, yacht, trawler
  bottle: flask, carafe, vial, magnum
  bowl: dish, tureen, ramekin, porringer
  box: carton, crate, chest, parcel
  building: house, tenement, warehouse, bungalow
  bus: coach, shuttle, jitney, charabanc
  bush: shrub, shrubbery, boxwood, bramble
  cabinet: cupboard, sideboard, hutch, locker
  camera: camera, camcorder, dslr, polaroid
  can: tin, canister, aerosol, tinny
  car: automobile, sedan, coupe, jalopy
  cart: trolley, barrow, buggy, dolly
  cat: kitten, tabby, moggy, siamese
  chair: seat, recliner, rocker, stool
  clock: timepiece, chronometer, timer, dial
  coat: overcoat, mackintosh, greatcoat, parka
  computer: pc, workstation, imac, mainframe
  cone: traffic cone, pylon, bollard, marker
  counter: countertop, worktop, bar, benchtop
  cup: mug, beaker, goblet, demitasse
  desk: work table, bureau, workstation, secretaire
  dog: puppy, terrier, hound, mutt
  elephant: elephant, pachyderm, tusker, jumbo
  engine: motor, turbine, locomotive, diesel
  face: head, visage, profile, features
  faucet: tap, spigot, mixer, stopcock
  giraffe: giraffe, camelopard, ruminant, okapi
  glasses: eyeglasses, bifocals, specs, pince-nez
  grass: lawn, turf, meadow, sod
  hand: palm, fist, mitt, fingers
  hat: cap, fedora, beanie, bonnet
  helmet: hard hat, hardhat, headgear, skid lid
  horse: pony, mare, steed, colt
  hydrant: fire hydrant, fireplug, standpipe, johnny pump
  jacket: coat, anorak, bomber, cagoule
  jeans: denims, levis, dungarees, jeggings
  keyboard: keypad, qwerty, keys, numpad
  kite: kite, parafoil, windsock, delta
  lamp: light, sconce, lantern, torchiere
  laptop: notebook computer, netbook, macbook, thinkpad
  luggage: baggage, duffel, trunk, carry-on
  monitor: screen, lcd, flatscreen, vdu
  motorcycle: motorbike, moped, chopper, dirt bike
  mountain: hill, summit, ridge, alp
  mouse: computer mouse, trackball, pointer, clicker
  oven: stove, broiler, roaster, kiln
  pants: trousers, chinos, breeches, leggings
  paper: sheet, leaflet, stationery, memo
  person: man, pedestrian, bloke, toddler
  phone: cellphone, mobile, handset, iphone
  pillow: cushion, bolster, sham, headrest
  pizza: pie, margherita, calzone, deep-dish
  plane: aircraft, airliner, biplane, turboprop
  plant: houseplant, fern, succulent, seedling
  plate: dish, platter, salver, trencher
  post: pole, bollard, stake, upright
  pot: pan, cauldron, casserole, kettle
  ramp: slope, halfpipe, gangway, incline
  refrigerator: fridge, icebox, cooler, minibar
  road: roadway, motorway, asphalt, turnpike
  roof: rooftop, gable, thatch, shingles
  sand: beach, dune, grit, strand
  shelf: rack, ledge, bookcase, mantel
  shirt: t-shirt, blouse, tunic, polo
  shoe: sneaker, loafer, brogue, clog
  shoes: sneakers, loafers, trainers, brogues
  shorts: short pants, bermudas, trunks, culottes
  sink: basin, washbowl, washstand, lavabo
  skateboard: board, longboard, deck, cruiser
  skis: ski, planks, runners, twin-tips
  sky: heavens, firmament, overcast, blue yonder
  snowboard: board, splitboard, snurfer, deck
  sofa: couch, settee, chesterfield, loveseat
  stove: cooker, hob, burner, stovetop
  street: road, boulevard, lane, alley
  suitcase: case, valise, briefcase, trunk
  sunglasses: shades, aviators, sunnies, goggles
  surfboard: board, longboard, bodyboard, malibu
  table: dining table, trestle, nightstand, console
  tie: necktie, cravat, bolo, neckwear
  tower: spire, belfry, turret, minaret
  traffic light: traffic signal, stoplight, signal, semaphore
  train: railway train, tram, subway, railcar
  trash can: garbage can, dustbin, wastebasket, dumpster
  tree: tree, oak, sapling, conifer
  trees: woods, grove, woodland, pines
  truck: lorry, semi, tanker, flatbed
  umbrella: parasol, brolly, gamp, sunshade
  van: minivan, camper, minibus, transit
  vase: urn, amphora, jardiniere, ewer
  watch: wristwatch, chronograph, rolex, timepiece
  wheel: tire, rim, caster, alloy
