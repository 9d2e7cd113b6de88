"""The providers that come with Offramp. They run one script on a host, by ssh or in a pod."""
