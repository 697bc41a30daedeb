"""Federation without a central model: edge servers exchange models over links that a coordinator picks."""
