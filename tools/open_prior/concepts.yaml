# The relations that the built-in model tells apart. All of it is model-labelled, and was written
# with the predicates of VG150, V-COCO and VRD known. The numbers were chosen by trial on the
# training and validation images of VRD-1k, V-COCO and the robot data set.
#
# says:     its wordings, best first. Without any, it always counts towards its parent.
# reversed: wordings that state it from the other end.
# parent:   what it counts towards if none of its wordings is asked for.
# counted:  the VG150 predicates and V-COCO verbs whose counts it takes, if not only its name.
# layout:   the power of each cue in its likelihood ratio. "~" reads a cue from the other end.
# floor:    its rate between any two things, in thousandths.
# weight:   a factor on all of it.

# Support
"on":
  says: on, upon, on top of, atop, resting on, placed on, placed upon, supported by, stacked on, onto
  reversed: supporting, holding up
  layout: &support {on top of: 0.5, on a: 0.5}
  floor: 1.0
on as a part:
  parent: "on"
  layout: &part {~has: 1}
sitting on:
  says: sitting on, sitting, seated on, sitting in, seated in, perched on, sitting on top of
  counted: sitting on, sit instr
  parent: "on"
  layout: {sit: 0.5, on top of: 0.5}
standing on:
  says: standing on, standing, standing in, standing on top of, stepping on, grazing on, grazing in
  parent: "on"
  layout: *support
lying on:
  says: laying on, lying on, laying, lying, lying in, laying in, sleeping on, sleeping in, sleeping
  counted: laying on, lying on, lay instr
  parent: "on"
  layout: {lay: 0.5, on top of: 0.5}
walking on:
  says: walking on, walking, running on, walking along, walking down, crossing
  parent: "on"
  layout: *support
parked on:
  says: parked on, parked in, parked at, parked along, parked
  parent: "on"
  layout: *support
riding:
  says: riding, riding on, riding in
  reversed: ridden by
  counted: riding, ride instr
  parent: "on"
  layout: {ride: 0.4, board: 0.3, on top of: 0.3}
surfing: {says: "surfing, surfing on", counted: surf instr, parent: riding, layout: &board {board: 1}}
skiing: {says: "skiing, skiing on", counted: ski instr, parent: riding, layout: *board}
snowboarding:
  {says: "snowboarding, snowboarding on", counted: snowboard instr, parent: riding, layout: *board}
skateboarding:
  says: skateboarding, skateboarding on, skating on, skating
  counted: skateboard instr
  parent: riding
  layout: *board
jumping: {says: "jumping, jumping with, jumping on", counted: jump instr, layout: *board}
attached to:
  says: attached to, connected to, fixed to, fastened to, stuck to, tied to
  parent: "on"
  layout: &fixed {on a: 1}
mounted on: {says: "mounted on, fixed on, installed on", parent: attached to, layout: *fixed}
hanging from:
  {says: "hanging from, hanging on, hung on, suspended from, hanging", parent: attached to, layout: *fixed}
painted on: {says: "painted on, printed on, written on, drawn on", parent: "on", layout: *part}
growing on: {says: "growing on, growing in, growing from", parent: "on", layout: *fixed}
on back of: {says: on back of, parent: "on", layout: *fixed}

# Parts and belongings
has:
  says: has, have, having, owning, possessing, including
  layout: &whole {has: 1}
  floor: 0.1
with: {says: with, parent: has, layout: {with: 1}}
of: {says: of, parent: part of, layout: *part}
part of: {says: "part of, component of", parent: belonging to, layout: *part}
belonging to: {says: "belonging to, owned by", layout: *part}
wearing:
  says: wearing, wears, dressed in
  reversed: worn by, worn on
  parent: has
  layout: &worn {wearing: 0.5, has: 0.5}
  weight: 2
in as clothing: {parent: wearing, layout: *worn}
inside:
  says: in, inside, inside of, within, into, contained in, placed in, enclosed by
  reversed: containing, enclosing, surrounding, filled with, around
  counted: in
  layout: &inside {in: 0.5, on a: 0.5, within: 0.5}
  floor: 0.1
walking in: {says: "walking in, walking through, running in", parent: inside, layout: *support}
flying in: {says: "flying in, flying through", parent: inside, layout: *inside}
covering: {says: "covering, wrapping", reversed: covered by, layout: *support}
covered in: {says: "covered in, covered with", layout: {with: 1}}
made of: {says: "made of, made from", layout: {with: 1}}
saying: {says: "says, spelling", counted: says, layout: *whole}

# What people do
holding:
  says: holding, gripping, grasping, grabbing, picking up, lifting, holding onto, wielding
  reversed: held by, in hand of
  counted: holding, hold obj
  layout: &held {hold: 1}
carrying:
  says: carrying
  reversed: carried by
  counted: carrying, carry obj
  parent: holding
  layout: {carry: 0.5, hold: 0.5}
using: {says: "using, operating", reversed: used by, layout: &desk {work: 0.5, hold: 0.5}}
working on:
  says: working on, working on computer, typing on, working with, working, typing
  counted: work on computer instr
  parent: using
  layout: {work: 1}
talking on:
  says: talking on, talking on phone, calling on, phoning, talking
  counted: talk on phone instr
  parent: using
  layout: &mouth {eat: 0.5, hold: 0.5}
eating: {says: "eating, biting, tasting", reversed: eaten by, counted: "eating, eat obj", layout: {eat: 1}}
eating with: {says: eating with, counted: eat instr, layout: *held}
drinking: {says: "drinking, drinking from, drinking with, sipping", counted: drink instr, layout: *mouth}
cutting: {says: "cutting, slicing, chopping", reversed: cut by, counted: cut obj, layout: {eat: 0.5, reach: 0.5}}
cutting with: {says: "cutting with, slicing with", counted: cut instr, layout: *held}
hitting: {says: "hitting, striking", reversed: hit by, counted: hit obj, layout: &reach {reach: 1}}
hitting with: {says: "hitting with, swinging", counted: hit instr, layout: *held}
throwing: {says: "throwing, tossing", reversed: thrown by, counted: throw obj, layout: *reach}
catching: {says: catching, reversed: caught by, counted: catch obj, layout: *reach}
kicking: {says: kicking, reversed: kicked by, counted: kick obj, layout: *reach}
reading: {says: reading, reversed: read by, counted: read obj, parent: looking at, layout: *desk}
looking at:
  says: looking at, looking, staring at, gazing at, facing
  reversed: looked at by
  counted: looking at, look obj
  layout: &seen {look: 1}
watching: {says: "watching, observing", reversed: watched by, parent: looking at, layout: *seen}
playing: {says: playing, reversed: played by, layout: *held}
playing with: {says: playing with, layout: &near {near: 1}}
driving: {says: "driving, steering", reversed: driven by, layout: *inside}
flying: {says: flying, reversed: flown by, layout: *reach}
feeding: {says: feeding, reversed: fed by, layout: *near}
petting: {says: "petting, stroking", parent: touching, layout: *held}
talking to: {says: "talking to, talking with, speaking to", layout: *near}
pulling: {says: "pulling, towing, dragging", reversed: "pulled by, towed by", layout: *near}
pushing: {says: pushing, reversed: pushed by, layout: *near}

# Place
next to:
  says: next to, beside, adjacent to, alongside, next, on side of
  layout: {near: 1, level: 0.3}
  floor: 1.0
  weight: 1.3
near:  # So vague that it gives way to anything else that fits.
  says: near, by, close to, nearby, near to
  layout: *near
  floor: 1.0
  weight: 0.6
at: {says: "at, sitting at, seated at, standing at", parent: near, layout: *near}
against: {says: "against, leaning on, leaning against", parent: near, layout: *near}
along: {says: along, parent: near, layout: *near}
touching: {says: "touching, in contact with", layout: {near: 1, overlap: 1}, floor: 0.2}
behind:
  says: behind, in back of, at back of, beyond, farther than, further than
  layout: {behind: 1, ~closer: 1.5}
  weight: 2
  floor: 0.6
in front of:
  says: in front of, ahead of, before, front of, closer than, nearer than
  layout: {~behind: 1, closer: 1.5}
  weight: 2
  floor: 0.6
occluding:
  says: occluding, hiding, blocking, obscuring
  reversed: occluded by, hidden by, blocked by
  layout: {occludes: 1, overlap: 1}
  floor: 0.3
above:
  says: above, higher than
  layout: &above {on top of: 0.5, near: 0.5, higher: 1, upright: 1}
  weight: 2
  floor: 0.3
over: {says: "over, hanging over, flying over", parent: above, layout: *above, weight: 2}
under:
  says: under, below, beneath, underneath, lower than
  layout: {~on top of: 0.5, near: 0.5, ~higher: 1, upright: 1}
  weight: 2
  floor: 0.3
under as a support:
  parent: under
  layout: {~on top of: 1, ~higher: 1}
  floor: 0.5
left of: {says: "left of, to left of, on left of, on left side of, left", layout: {near: 1, left: 1}, floor: 1.0, weight: 0.9}
right of:
  {says: "right of, to right of, on right of, on right side of, right", layout: {near: 1, ~left: 1}, floor: 1.0, weight: 0.9}
far from: {says: "far from, far away from, away from, distant from", layout: {apart: 2}, floor: 0.05}
taller than: {says: taller than, reversed: shorter than, layout: {taller: 2}, floor: 0.05}
larger than: {says: "larger than, bigger than", reversed: smaller than, layout: {larger: 2}, floor: 0.05}
across: {says: "across, across from, opposite", layout: *near}
between: {says: "between, among", layout: *near}
and: {says: and, layout: *near}
for: {says: for, layout: *fixed}
from: {says: from, layout: *fixed}
to: {says: to, layout: *fixed}
