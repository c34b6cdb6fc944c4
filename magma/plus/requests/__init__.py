"""`magma-plus` on everything else: a dispatcher that is fitted to the instance, and edits of its queues."""
