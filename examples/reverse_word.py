"""A question and a verifier. Try `mindgames check examples/reverse_word.py:ReverseWord`."""

import mindgames


class ReverseWord(mindgames.Task):
    """Write a made-up word backwards."""

    def question(self):
        self.word = "".join(self.rng.sample("abcdefgh", 4))
        return f"Reply with nothing but this word written backwards: {self.word}"

    def verify(self, answer):
        return answer.lower() == self.word[::-1]
