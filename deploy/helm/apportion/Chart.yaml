apiVersion: v2
name: apportion
description: Allocates Apache Spark executors on shared clusters, under cluster and tenant caps
version: 0.1.0
appVersion: 0.1.0
