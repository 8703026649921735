"""A task with one tool. Try `mindgames check examples/stock.py:Stock`."""

import mindgames


class Stock(mindgames.Task):
    """Say how many of a part are in stock."""

    instructions = "Look the part up. Then reply with the number alone."

    def question(self):
        self.part, self.stock = self.rng.randint(1000, 9999), self.rng.randint(1, 500)
        return f"How many of part {self.part} are in stock?"

    @mindgames.tool
    def count(self, part: int):
        """Count a part in the warehouse."""
        return self.stock if part == self.part else 0

    def verify(self, answer):
        return answer == str(self.stock)
