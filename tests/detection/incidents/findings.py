from streamdiv.detection.incidents.models import Finding


def create_finding(site, group, **fields):
    """Return a mild finding on the first sensor of the group with index `group`."""
    row = int(site.group_features[group])
    defaults = {"feature": "level", "change": "higher", "basis": "peers", "observed": 21, "expected": 20}
    defaults |= {"score": 1.1, "weight": 1, "onset_slot": 1000, "attribution": {site.index.get_members(row)[0]: 1}}
    return Finding(group_feature=row, **defaults | fields)
