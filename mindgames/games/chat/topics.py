"""Whether a reply bears on its request, told by the words that answers to that request tend to use."""

import re

_LEAST_WORDS = 3
_STEM_LETTERS = 6
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ie[sd]|e[sd]|ly|[esy])$")
_WORDS_OF = {
    "Explain why the sky is blue.": """sky blue scatter sunlight sun light air atmosphere molecule wavelength wave
        short shorter colour color rayleigh violet red spectrum direction eye gas particle""",
    "Give me three tips for sleeping better.": """sleep bed bedtime bedroom wake night schedule routine weekend hour
        cool dark quiet caffeine coffee alcohol screen phone nap relax consistent mattress pillow evening""",
    "Write a short poem about rain.": """rain drop raindrop drip tap patter pane window roof gutter puddle cloud grey
        gray sky fall soft softly gentle whisper wet wash earth garden street silver sing song dance leaves storm""",
    "How do I boil an egg?": """egg boil water pot pan saucepan simmer minute yolk runny firm hard soft cook heat
        cover cool cold ice peel shell timer stove""",
    "Explain compound interest to a child.": """compound interest bank money coin dollar pound save savings piggy
        grow earn extra pay year snowball bigger faster pile reward bonus""",
    "How can I start running?": """run running jog jogging walk shoe pace slow slowly gradually week minute mile
        distance warm stretch rest injury hurt breath interval route couch""",
    "What is the difference between weather and climate?": """weather climate short long term average pattern year
        decade today daily day condition temperature atmosphere region place storm rain usual typical expect""",
    "Write a thank-you note to a neighbour who watered my plants.": """thank neighbour neighbor water plant dear
        grateful appreciate kind kindness away trip travel holiday vacation care looking favour favor return thriving
        happy happier healthy help regards""",
    "How do I keep houseplants alive?": """houseplant plant water overwater soil dry moist drain drainage pot repot
        light sunlight indirect bright root leaves fertilize fertilise humidity pest window""",
    "Explain what a computer virus is.": """computer virus program software code malicious malware harmful copy
        replicate spread infect file attach attachment download damage steal data antivirus update email""",
    "Give me advice for a job interview.": """job interview interviewer company employer role research prepare
        practise practice question answer skill experience example story dress arrive early confident listen resume""",
    "Why do we have seasons?": """season earth axis tilt orbit sun sunlight hemisphere summer winter spring autumn
        year lean toward direct angle degree longer warmer colder""",
    "Suggest a cheap dinner for two.": """cheap dinner pasta spaghetti rice noodle bean lentil chickpea potato onion
        garlic tomato vegetable cheese chicken egg bread soup sauce oil fry stir simmer cook serve meal ingredient""",
    "How can I stop putting off my work?": """work procrastinate task step small smallest break start deadline goal
        timer minute pomodoro focus distraction phone reward list priority momentum motivation schedule""",
    "Tell me a very short story about a lost dog.": """lost dog puppy pup tail wag bark paw nose sniff scent smell
        collar owner family home wander chase squirrel street park search found ran reunite door girl boy""",
    "Explain how vaccines work.": """vaccine immune immunity body germ virus bacteria pathogen antigen antibody cell
        weakened harmless inactive recognise recognize remember memory infection disease fight defence protect""",
    "What should I pack for a day hike?": """pack hike water snack food map compass jacket layer sunscreen hat boot
        sock torch flashlight headlamp aid kit backpack trail route whistle repellent""",
    "How do I make a simple budget?": """budget income expense spend rent bill cost fixed savings save month monthly
        subtract track category groceries debt needs spreadsheet money pay""",
    "Why does bread rise?": """bread rise yeast sugar flour dough gas carbon dioxide bubble gluten trap ferment
        expand swell oven bake knead crust loaf""",
    "Give me three tips for taking better photos.": """photo camera lens light lighting subject frame composition
        thirds focus background angle shot closer golden shadow exposure steady tripod zoom picture""",
    "Write a note to welcome a new colleague.": """welcome colleague team aboard join glad excited delighted thrilled
        forward together settle ask reach question help office role lunch company""",
    "How do I mend a flat bicycle tyre?": """bicycle bike flat tyre tire tube wheel rim lever patch puncture hole
        leak pump inflate valve glue roughen thorn air""",
    "Explain why ice floats.": """ice float water dense density freeze frozen molecule hydrogen bond lattice crystal
        structure expand liquid solid lighter buoyant displace volume""",
    "Give me three tips for learning a language.": """learn language practise practice daily speak speaker native
        listen vocabulary word phrase sentence grammar immerse conversation flashcard podcast mistake fluent""",
    "Write a short poem about the sea.": """sea ocean wave tide shore sand beach salt foam shell gull sail ship deep
        blue horizon endless vast roll crash breeze wind moon silver whisper secret sing song dance""",
    "How do I make a good cup of tea?": """tea cup mug teapot kettle boil water fresh pour steep brew infuse leaves
        bag black green minute milk lemon sugar honey strain taste""",
    "Explain inflation in plain words.": """inflation price rise cost money buy goods services value worth dollar
        purchasing expensive demand supply wage economy spending increase""",
    "Write an apology for missing a friend's birthday.": """friend birthday sorry apologise apologize forgive missed
        forgot belated celebrate special mean matter friendship terrible awful regret excuse dinner treat wish""",
    "Why does the Moon have phases?": """moon phase sun sunlight earth orbit circle reflect lit illuminate half side
        portion angle position full crescent month wax wane bright""",
    "How can I keep my desk tidy?": """desk tidy clutter declutter organise organize organizer drawer tray paper file
        cable clear clean wipe store storage item essential surface bin holder spot workspace""",
}


def _stems(text: str) -> set[str]:
    return {_ENDING.sub("", word[:30])[:_STEM_LETTERS] for word in re.findall("[a-z]+", text.lower())}


_TOPICS = {request: _stems(words) for request, words in _WORDS_OF.items()}


def bears_on(reply: str, request: str) -> bool:
    """Whether the reply has more words of this topic than of any other. The request's own words are not enough."""
    stems = _stems(reply)
    own = stems & _TOPICS[request]
    rivals = (len(stems & topic) for other, topic in _TOPICS.items() if other != request)
    return len(own - _stems(request)) >= _LEAST_WORDS and len(own) > max(rivals)
