"""The separate checks that `_review.judge` combines into a verdict.

`rules` judges one event and `attribution` says whose it is. `final_files` and `databases` decide the
final-file layer, `service` the service layer, and `inventory_check` finds gaps. `verdict` has the results.
"""
