import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import gateways.models


class Migration(migrations.Migration):
    dependencies = [
        ("upstreams", "0001_initial"),
    ]

    operations = [
        # Blank for the Upstreams that exist, as it is in the handles that they have.
        migrations.AddField(
            model_name="upstream",
            name="handle_epoch",
            field=models.CharField(blank=True, default="", editable=False, max_length=32),
        ),
        migrations.AlterField(
            model_name="upstream",
            name="handle_epoch",
            field=models.CharField(
                blank=True, default=gateways.models.random_hex, editable=False, max_length=32
            ),
        ),
        migrations.AddField(
            model_name="upstream",
            name="tool_handle_epochs",
            field=models.JSONField(blank=True, default=dict, editable=False),
        ),
        migrations.CreateModel(
            name="RedactionMatch",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("tool", models.TextField()),
                ("path", models.TextField()),
                ("matched_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "upstream",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="redaction_matches",
                        to="upstreams.upstream",
                    ),
                ),
            ],
        ),
    ]
