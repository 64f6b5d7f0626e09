"""Defaults and validators live in Python alone, so no table changes."""

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("gateways", "0002_people_and_token_owners"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField(
                    model_name="gateway",
                    name="cache",
                    field=models.BooleanField(default=True),
                ),
                migrations.AlterField(
                    model_name="gateway",
                    name="compression",
                    field=models.BooleanField(default=True),
                ),
                migrations.AlterField(
                    model_name="gateway",
                    name="database_id",
                    field=models.CharField(blank=True, default="default", max_length=32),
                ),
                migrations.AlterField(
                    model_name="gateway",
                    name="description",
                    field=models.TextField(blank=True, max_length=1024),
                ),
                migrations.AlterField(
                    model_name="gateway",
                    name="instructions",
                    field=models.TextField(blank=True, max_length=16384),
                ),
                migrations.AlterField(
                    model_name="gateway",
                    name="max_tool_name_length",
                    field=models.PositiveSmallIntegerField(
                        default=64, validators=[MinValueValidator(40), MaxValueValidator(64)]
                    ),
                ),
            ]
        )
    ]
