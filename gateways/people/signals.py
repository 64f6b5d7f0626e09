from django.dispatch import Signal

# Sent with `person`, `tenant` and `actor` inside the block's transaction, while the person's keys
# still exist. A receiver ends whatever else the person has in that tenant.
person_blocked = Signal()
