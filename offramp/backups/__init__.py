"""Keeping backups of etcd in a folder or in S3. Nothing here holds a whole one in memory."""
