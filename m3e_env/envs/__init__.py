"""The Gymnasium environments: thin skins on one compiled batch of episodes."""
