"""Decisions about etcd's members, leader and quorum."""
