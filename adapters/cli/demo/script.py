"""The demo's script. The shop and its order are invented, and a model wrote both sides."""

SYSTEM = (
    "You are the support assistant of a shop that sells espresso machines. "
    "Be brief and exact, and never promise what the customer's order does not allow."
)

EXCHANGES = [
    (
        "My espresso machine arrived today with a cracked water tank. The order is EM-20417.",
        "I'm sorry about that. I have opened case C-881 for order EM-20417. A replacement tank is "
        "free, and the repair does not shorten your two-year warranty.",
    ),
    (
        "Good. Can it go to my office, on the third floor?",
        "Yes, I have set the delivery to your office. The courier will ask for your handover code, "
        "which is 4471. Deliveries there run from 9:00 to 17:00.",
    ),
    (
        "How long will it take?",
        "The tank leaves the warehouse tomorrow and takes three working days. If it is more than "
        "two days late, we refund the 14 euros that you paid for shipping.",
    ),
    (
        "Can I use the machine until then? The crack is near the top.",
        "You can, if you fill the tank only to the half mark and stand the machine on a towel. "
        "Stop at once if any water reaches the base, where the pump is wired.",
    ),
    (
        "It's running. The first shot was sour and came through in twelve seconds.",
        "That is too fast, so the coffee is under-extracted. Grind two steps finer, keep the dose "
        "at 18 grams, and aim for 36 grams in the cup in about 28 seconds.",
    ),
    (
        "Better, but now the steam wand splutters before it gets going.",
        "That is condensed water in the wand. Open the valve over the drip tray for two seconds "
        "before you steam, and again afterwards to keep milk out of the tip.",
    ),
    (
        "The water here is very hard. Does that matter?",
        "It does: scale is the usual cause of boiler faults. Use the filter cartridge from the "
        "box, change it every 60 days, and descale when the amber light blinks.",
    ),
    (
        "There was no filter cartridge in the box.",
        "Then the box was packed wrongly. I have added two cartridges to case C-881 at no charge. "
        "They will come in the same parcel as the tank.",
    ),
    (
        "Thanks. I also need an invoice in my company's name, for the tax office.",
        "I can reissue it. Send the company's name and VAT number through the order page, and the "
        "new invoice will replace the old one within a day.",
    ),
    (
        "Done. Would a bottomless portafilter fit this model?",
        "Any 58 mm portafilter with two lugs fits. Ours costs 39 euros. It shows channelling "
        "clearly, which helps while you are still dialling in.",
    ),
    (
        "Maybe later. What cleaning does it need?",
        "Wipe the wand and rinse the basket after each use. Backflush with water once a week, and "
        "with a cleaning tablet once a month. Never put the tank in a dishwasher.",
    ),
    (
        "And can I leave it switched on all day at work?",
        "It goes to standby after 30 minutes, which spares the seals. It needs about four minutes "
        "to come back to temperature, so wake it before you grind.",
    ),
    (
        "A colleague wants to make tea with it. Is that all right?",
        "Yes, from the hot water spout. Let the first cupful run away, since it has stood in the "
        "boiler, and refill the tank afterwards.",
    ),
    (
        "Walk me through descaling, step by step.",
        "First empty the tank and take out the filter cartridge. Dissolve one sachet in a litre of "
        "warm water and pour it in. Hold both buttons until the amber light stays on, then put a "
        "jug under the group head and let the programme run for twenty minutes.",
    ),
    (
        "Sorry, never mind that. The parcel is now four days late. Does this still hold?",
        "It does. The parcel is more than two days late, so I have refunded the 14 euros for "
        "shipping to your card, and asked the courier to trace it.",
    ),
    (
        "The courier just rang from downstairs. What was my handover code?",
        "It is 4471. Give it to the courier when the parcel reaches you.",
    ),
]
INTERRUPTED, WORDS_BEFORE_THE_INTERRUPT = 13, 19
QUOTING, QUOTED = 14, 2
"""Exchanges, by index: one is interrupted, and one quotes the reply of another."""

SUMMARIES = [
    "Order EM-20417 came with a cracked water tank (case C-881). A free replacement goes to the "
    "customer's office. They use the machine half filled, and are dialling in their shots.",
    "Case C-881, order EM-20417: a free tank and two filter cartridges go to the customer's "
    "office. The invoice is being reissued to their company. Their water is hard. Open: delivery.",
]
