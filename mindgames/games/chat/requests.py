"""Everyday requests, each with the model-written answer that the expert gives."""

import random

from mindgames.core.splits import Part, Split

TRAINING = {
    "Explain why the sky is blue.": (
        "Sunlight holds every colour, and air scatters short waves far more than long ones. That scattered blue light"
        " reaches your eyes from all directions, so the whole sky looks blue."
    ),
    "Give me three tips for sleeping better.": (
        "Get up at the same hour every day, weekends included. Keep your bedroom cool, dark and quiet. Stop drinking"
        " coffee after lunch, because caffeine lingers for many hours."
    ),
    "Write a short poem about rain.": (
        "Rain taps softly on the pane,\nthen runs in silver down the lane.\nThe garden drinks, the gutters sing,\nand"
        " evening smells of early spring."
    ),
    "How do I boil an egg?": (
        "Lower it gently into simmering water. Cook for six minutes if you like a runny yolk, or ten for a firm one."
        " Cool it in cold water before peeling."
    ),
    "Explain compound interest to a child.": (
        "A bank pays you a little for keeping your coins there. Next year it pays on those extra coins too. Your pile"
        " grows faster and faster, like a rolling snowball."
    ),
    "How can I start running?": (
        "Go out three times a week, alternating one minute of jogging with two of walking. Stay slow enough to talk."
        " Lengthen the jogs gradually, and rest whenever something hurts."
    ),
    "What is the difference between weather and climate?": (
        "Weather is what the air is doing right now, such as today's storm. Climate describes the usual pattern in a"
        " place over about thirty years."
    ),
    "Write a thank-you note to a neighbour who watered my plants.": (
        "Thank you so much for looking after my plants while I was away. They have never seemed happier. Please let me"
        " return the favour when you next travel."
    ),
    "How do I keep houseplants alive?": (
        "Put each plant where it gets the light its label asks for. Water only when the top of the soil feels dry, and"
        " use pots that drain."
    ),
    "Explain what a computer virus is.": (
        "It is a harmful program that copies itself into other files and spreads when they are opened. Regular updates"
        " and care with unexpected attachments keep most of them out."
    ),
    "Give me advice for a job interview.": (
        "Read about the employer beforehand and prepare three short stories that show your skills. Arrive early, listen"
        " closely, and finish with a question of your own."
    ),
    "Why do we have seasons?": (
        "The Earth's axis is tilted, so each hemisphere leans toward the Sun for part of the year. Longer days and more"
        " direct light bring summer, while leaning away brings winter."
    ),
    "Suggest a cheap dinner for two.": (
        "Fry an onion and some garlic, then add a tin of tomatoes and one of chickpeas. Simmer for fifteen minutes with"
        " cumin. Serve it over rice."
    ),
    "How can I stop putting off my work?": (
        "Choose the smallest next step and promise yourself just five minutes on it. Leave your phone in another room."
        " Starting is the hard part, and momentum usually follows."
    ),
    "Tell me a very short story about a lost dog.": (
        "Biscuit chased a squirrel until no street smelled familiar. At dusk he caught the scent of burnt toast and ran"
        " toward it. Only one family cooked that badly."
    ),
    "Explain how vaccines work.": (
        "A vaccine shows your immune system a harmless piece or likeness of a germ. The body learns to recognise it."
        " When the real infection arrives, your defences respond much faster."
    ),
    "What should I pack for a day hike?": (
        "Bring plenty of water, some food, a map and a rain jacket. Add sunscreen, a torch and a small first-aid kit."
        " Tell somebody your route before leaving."
    ),
    "How do I make a simple budget?": (
        "Write down your monthly income, then subtract rent, bills and other fixed costs. Set aside savings first and"
        " divide what remains by week. Compare it with your real spending."
    ),
}

VALIDATION = {
    "Why does bread rise?": (
        "Yeast feeds on the sugars in flour and gives off gas. Stretchy dough traps it in thousands of small bubbles,"
        " which swell in the oven until the crust sets."
    ),
    "Give me three tips for taking better photos.": (
        "Stand so that soft light falls on your subject. Move closer until nothing needless is left in the frame. Take"
        " several shots, and keep only the best one."
    ),
    "Write a note to welcome a new colleague.": (
        "Welcome to the team, we are glad to have you here. Ask me anything as you settle in, however small it seems."
        " Lunch on Friday is our treat."
    ),
    "How do I mend a flat bicycle tyre?": (
        "Lever the tyre off and pull out the tube. Pump in some air to find the hole, then roughen that spot and press"
        " a patch on. Check for thorns before refitting."
    ),
}

HELD_OUT = {
    "Explain why ice floats.": (
        "When water freezes, its molecules lock into an open lattice that takes up more room. Ice is therefore less"
        " dense than the liquid around it, which holds it up."
    ),
    "Give me three tips for learning a language.": (
        "Practise a little every day instead of cramming. Learn the commonest words inside whole sentences. Speak with"
        " real people early, and treat each mistake as a free lesson."
    ),
    "Write a short poem about the sea.": (
        "The tide comes in with silver hands\nand smooths the footprints from the sands.\nIt keeps no map, it holds no"
        " key,\nyet always finds its way to me."
    ),
    "How do I make a good cup of tea?": (
        "Pour freshly boiled water over black tea and let it steep for four minutes. Green leaves prefer cooler water"
        " and half that time. Add milk or lemon to taste."
    ),
    "Explain inflation in plain words.": (
        "Inflation means that prices in general keep rising, so the same money buys less. It often happens when"
        " spending grows faster than the supply of goods."
    ),
    "Write an apology for missing a friend's birthday.": (
        "I am so sorry that I missed your birthday. You matter a great deal to me, and I should have been there. Let me"
        " take you to dinner this week."
    ),
    "Why does the Moon have phases?": (
        "The Sun always lights half of the Moon. As it circles us each month, we see that bright half from a changing"
        " angle, so it seems to grow and shrink."
    ),
    "How can I keep my desk tidy?": (
        "Give everything you use daily a fixed place, and store the rest elsewhere. Keep one tray for loose paper."
        " Spend two minutes clearing up before you leave."
    ),
}
ANSWERS = TRAINING | VALIDATION | HELD_OUT
_PARTS = {Part.TRAINING: TRAINING, Part.VALIDATION: VALIDATION, Part.HELD_OUT: HELD_OUT}
SPLIT = Split.of_texts(_PARTS)


def request_for(seed: int, rng: random.Random) -> str:
    return rng.choice(list(_PARTS[Part.of(seed)]))
