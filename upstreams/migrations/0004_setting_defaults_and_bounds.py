"""Defaults and validators live in Python alone, so no table changes."""

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("upstreams", "0003_encrypt_url_secrets"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField(
                    model_name="upstream",
                    name="timeout_seconds",
                    field=models.PositiveIntegerField(
                        default=60, validators=[MinValueValidator(1), MaxValueValidator(3600)]
                    ),
                ),
            ]
        )
    ]
