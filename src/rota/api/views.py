from rota.contract.actions import ActionView, BackfillView

__all__ = ["ActionView", "BackfillView"]
