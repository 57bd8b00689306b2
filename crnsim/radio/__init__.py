"""The radio environment: licensed-user activity, user positions, mobility, path loss and fading."""
