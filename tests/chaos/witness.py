"""A witness for pods that exit 0 when they are told to stop, and for nodes that die."""

from tests.live.witness import Witness


class FaultWitness(Witness):
    #: Two installations run tasks of the same ids.
    IDENTITY = (*Witness.IDENTITY, "site")

    def __init__(self, cluster, namespace):
        super().__init__(cluster, namespace)
        #: No process runs on these, whatever their pods say.
        self.lost_nodes = set()

    def _note(self, plural, obj, *, gone):
        if plural == "pods":
            statuses = obj["status"].get("containerStatuses") or ()
            # Only a script that ran to its end says so.
            obj["status"]["containerStatuses"] = [
                each for each in statuses if "done" in each["state"].get("terminated", {}).get("message", "")
            ]
            gone |= obj["spec"].get("nodeName") in self.lost_nodes
        super()._note(plural, obj, gone=gone)
