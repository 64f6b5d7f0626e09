import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("gateways", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="admintoken",
            name="owner",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="admin_tokens",
                to="gateways.person",
            ),
        ),
        migrations.AddField(
            model_name="person",
            name="email_verified",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="person",
            name="refused",
            field=models.BooleanField(default=False),
        ),
    ]
